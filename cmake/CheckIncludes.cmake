# cmake -DFILES=<list file> -P CheckIncludes.cmake
#
# Include paths keep the layers apart only for headers that are named from src/. The compiler would
# also find "../model/loader.h", or "cpu/pages.h" from backend/, so such names are refused here.
file(STRINGS "${FILES}" files ENCODING UTF-8)
foreach(file IN LISTS files)
  get_filename_component(folder "${file}" DIRECTORY)
  file(STRINGS "${file}" lines REGEX "^[ \t]*#[ \t]*include")
  foreach(line IN LISTS lines)
    string(REGEX MATCH "[\"<]((\\./)*([^/\">]*)[^\">]*)" matched "${line}")
    set(header "${CMAKE_MATCH_1}")
    set(subfolder "${CMAKE_MATCH_3}")
    if(header MATCHES "^/|(^|/)\\.\\./" OR (subfolder AND EXISTS "${folder}/${subfolder}/CMakeLists.txt"))
      message(SEND_ERROR "${file} includes ${header} by a path that goes around the layers. "
                         "Name it from src/, and list its layer in USES.")
    endif()
  endforeach()
endforeach()
