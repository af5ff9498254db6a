"""Links the device code of nvcc's objects.

Under -rdc=true, an object's device code needs a device link before it can run. `producer.py` recognises such objects,
and `completion.py` decides what to link. An *earlier link* is an object that the project has made with `nvcc -dlink`.
It *serves* the objects that it was made from.
"""
