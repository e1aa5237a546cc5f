"""The classes of the named tuples that ops return, each under its op's name."""

from c10.op.table import declared, result_type_named

for _op in declared():
    if _op.returns:
        _type = result_type_named(_op.name, _op.returns)
        globals()[_type.__name__] = _type
