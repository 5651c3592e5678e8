function(kvfork_bench_tool name)
  list(TRANSFORM ARGN PREPEND "${name}/")
  add_executable(kvfork_${name} ${ARGN})
  kvfork_compile_options(kvfork_${name})
  # A slow tool would report low ceilings, whatever the build type.
  target_compile_options(kvfork_${name} PRIVATE -O3)
  target_include_directories(kvfork_${name}
    PRIVATE $<TARGET_PROPERTY:kvfork_kernels,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_libraries(kvfork_${name} PRIVATE kvfork)
endfunction()

kvfork_bench_tool(ceilings main.cpp instructions.cpp memory_rate.cpp)
kvfork_bench_tool(cores main.cpp simulator.cpp)
