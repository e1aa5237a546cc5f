"""Views, and copies that join or rearrange elements."""
