"""Objects and modules for traced functions to read."""

import types


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def module_from(source, name="settings", **values):
    module = types.ModuleType(name)
    vars(module).update(values)
    exec(source, vars(module))
    return module
