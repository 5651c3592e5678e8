# kvfork_layer(<name> [SOURCES ...] [USES <layer> ...])
#
# Makes the current folder a layer. Its headers are linked into an include folder of its own, and
# src/ itself is on no include path, so including a layer that is not in USES fails to compile.
# Every layer may use base and the public headers.
function(kvfork_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "SOURCES;USES")
  set(root "${PROJECT_BINARY_DIR}/layers/${name}")
  file(RELATIVE_PATH folder "${PROJECT_SOURCE_DIR}/src" "${CMAKE_CURRENT_SOURCE_DIR}")
  file(REMOVE_RECURSE "${root}")
  file(MAKE_DIRECTORY "${root}/${folder}")
  file(GLOB headers CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" "*.h")
  foreach(header IN LISTS headers)
    file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/${header}" "${root}/${folder}/${header}" SYMBOLIC)
  endforeach()

  set(scope INTERFACE)
  if(layer_SOURCES)
    set(scope PUBLIC)
    add_library(kvfork_${name} OBJECT ${layer_SOURCES})
    kvfork_compile_options(kvfork_${name})
    set_property(GLOBAL APPEND PROPERTY KVFORK_OBJECTS $<TARGET_OBJECTS:kvfork_${name}>)
  else()
    add_library(kvfork_${name} INTERFACE)
  endif()
  target_include_directories(kvfork_${name} ${scope} "${root}" "${PROJECT_SOURCE_DIR}/include")

  if(NOT name STREQUAL "base")
    list(APPEND layer_USES base)
  endif()
  list(TRANSFORM layer_USES PREPEND kvfork_)
  target_link_libraries(kvfork_${name} ${scope} ${layer_USES})
endfunction()

# Same bits: the compiler must never fuse a multiply and an add that the source keeps apart.
function(kvfork_compile_options target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE -ffp-contract=off -Wall -Wextra -Wpedantic -Wshadow
                                           -Wno-missing-field-initializers)
  if(KVFORK_WARNINGS_AS_ERRORS)
    target_compile_options(${target} PRIVATE -Werror)
  endif()
endfunction()
