from .framework cimport Framework


cpdef Framework framework_named(str name)
cpdef Framework framework_of(object x)
cpdef Framework target_named(object name, str argument)
