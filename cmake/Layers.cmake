# Every layer waits for this check, which reads the sources again whenever one changes.
function(kvfork_check_includes)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS
       bindings/*.h bindings/*.cpp include/*.h src/*.h src/*.cpp src/*.cuh src/*.cu)
  list(JOIN files "\n" lines)
  set(list "${PROJECT_BINARY_DIR}/layers/files.txt")
  set(script "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/CheckIncludes.cmake")
  file(WRITE "${list}" "${lines}\n")
  add_custom_command(OUTPUT "${list}.checked" DEPENDS ${files} "${list}" "${script}"
                     COMMAND "${CMAKE_COMMAND}" "-DFILES=${list}" -P "${script}"
                     COMMAND "${CMAKE_COMMAND}" -E touch "${list}.checked"
                     COMMENT "Checking that no include goes around the layers" VERBATIM)
  add_custom_target(kvfork_includes DEPENDS "${list}.checked")
endfunction()
kvfork_check_includes()

# kvfork_layer(<name> [SOURCES ...] [HEADERS <pattern> ...] [PRIVATE_HEADERS ...]
#              [USES <layer> ...])
#
# Makes the current folder a layer. Its headers are linked into an include folder of its own, and
# src/ itself is on no include path, so including a layer that is not in USES fails to compile.
# Every layer may use base and the public headers. HEADERS names any headers besides *.h.
# PRIVATE_HEADERS are hidden from the layers that use this one.
function(kvfork_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "SOURCES;HEADERS;PRIVATE_HEADERS;USES")
  set(root "${PROJECT_BINARY_DIR}/layers/${name}")
  file(RELATIVE_PATH folder "${PROJECT_SOURCE_DIR}/src" "${CMAKE_CURRENT_SOURCE_DIR}")
  file(REMOVE_RECURSE "${root}" "${root}-private")
  file(MAKE_DIRECTORY "${root}")
  file(GLOB headers CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" "*.h" ${layer_HEADERS})
  foreach(header IN LISTS headers)
    cmake_path(GET header PARENT_PATH subfolder)
    set(links "${root}/${folder}")
    if(header IN_LIST layer_PRIVATE_HEADERS)
      set(links "${root}-private/${folder}")
    endif()
    file(MAKE_DIRECTORY "${links}/${subfolder}")
    file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/${header}" "${links}/${header}" SYMBOLIC)
  endforeach()

  set(scope INTERFACE)
  if(layer_SOURCES)
    set(scope PUBLIC)
    add_library(kvfork_${name} OBJECT ${layer_SOURCES})
    kvfork_compile_options(kvfork_${name})
    kvfork_compile_together(kvfork_${name})
    add_dependencies(kvfork_${name} kvfork_includes)
    set_property(GLOBAL APPEND PROPERTY KVFORK_OBJECTS $<TARGET_OBJECTS:kvfork_${name}>)
  else()
    add_library(kvfork_${name} INTERFACE)
  endif()
  target_include_directories(kvfork_${name} ${scope} "${root}" "${PROJECT_SOURCE_DIR}/include")
  if(layer_PRIVATE_HEADERS)
    target_include_directories(kvfork_${name} PRIVATE "${root}-private")
  endif()

  if(NOT name STREQUAL "base")
    list(APPEND layer_USES base)
  endif()
  list(TRANSFORM layer_USES PREPEND kvfork_)
  target_link_libraries(kvfork_${name} ${scope} ${layer_USES})
endfunction()

# Most of a file's compile time goes into the standard headers, which files compiled as one share.
function(kvfork_compile_together target)
  if(KVFORK_COMPILE_TOGETHER)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON)
    # GCC takes the included sources for headers, and so objects to their anonymous namespaces.
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  endif()
endfunction()

# Same bits: the compiler must never fuse a multiply and an add that the source keeps apart.
function(kvfork_compile_options target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set(options -ffp-contract=off -Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers)
  if(KVFORK_WARNINGS_AS_ERRORS)
    list(APPEND options -Werror)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${options}>")
endfunction()
