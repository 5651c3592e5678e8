find_package(nanobind CONFIG REQUIRED)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS
  errors.cpp generation.cpp gil.cpp model.cpp module.cpp prefix.cpp scoring.cpp store.cpp)
kvfork_compile_options(_native)
kvfork_compile_together(_native)
target_link_libraries(_native PRIVATE kvfork)
install(TARGETS _native LIBRARY DESTINATION kvfork)
