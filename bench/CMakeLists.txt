add_executable(kvfork_ceilings main.cpp memory_rate.cpp)
kvfork_compile_options(kvfork_ceilings)
# A slow tool would report low ceilings, whatever the build type.
target_compile_options(kvfork_ceilings PRIVATE -O3)
target_include_directories(kvfork_ceilings
  PRIVATE $<TARGET_PROPERTY:kvfork_kernels,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(kvfork_ceilings PRIVATE kvfork)
