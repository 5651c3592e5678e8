# cmake -DFILES=<list file> -P CheckIncludes.cmake
#
# Include paths keep the layers apart only for headers that are named from src/. The compiler would
# also find "../model/loader.h", or "cpu/pages.h" from backend/, so such names are refused here.
file(STRINGS "${FILES}" files ENCODING UTF-8)
foreach(file IN LISTS files)
  get_filename_component(folder "${file}" DIRECTORY)
  file(STRINGS "${file}" lines REGEX "^[ \t]*#[ \t]*include")
  foreach(line IN LISTS lines)
    string(REGEX REPLACE "^[^\"<]*[\"<]([^\">]*).*" "\\1" header "${line}")
    string(REGEX REPLACE "^(\\./)*([^/]*).*" "\\2" first "${header}")
    if(header MATCHES "^/|(^|/)\\.\\./" OR EXISTS "${folder}/${first}/CMakeLists.txt")
      message(SEND_ERROR "${file} includes ${header} by a path that goes around the layers. "
                         "Name it from src/, and list its layer in USES.")
    endif()
  endforeach()
endforeach()
