# Finds the CUDA toolkit, or with KVFORK_CUDA=STAND_IN the tests' stand-in for it, and defines:
#
# kvfork_compile_cuda(<target> <.cu file> ...)  gives a target CUDA's headers, and compiles its kernels
# kvfork_link_cuda_runtime(<target>)            links the runtime, here and once installed

if(KVFORK_CUDA STREQUAL "STAND_IN")
  add_subdirectory(tests/cuda/stand_in)
  return()
endif()

# NVIDIA's PyPI packages come first, unless a compiler was named. CMake then looks on the PATH.
if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  find_package(Python QUIET COMPONENTS Interpreter)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import nvidia.cu13 as m; print(*m.__path__, sep=';')"
    OUTPUT_VARIABLE toolkits OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_program(nvcc nvcc HINTS ${toolkits} PATHS /usr/local/cuda PATH_SUFFIXES bin NO_CACHE)
  if(NOT nvcc)
    message(FATAL_ERROR "KVFORK_CUDA is on, but nvcc was not found. Set CUDACXX to its path, or run: "
                        "pip install 'cuda-toolkit[cccl,nvcc]==13.0.*'")
  endif()
  set(CMAKE_CUDA_COMPILER "${nvcc}" CACHE FILEPATH "The CUDA compiler")
endif()

# Those packages keep their libraries in lib/, where their own nvcc does not look.
set(nvcc "${CMAKE_CUDA_COMPILER}")
if(NOT nvcc)
  get_filename_component(nvcc "$ENV{CUDACXX}" PROGRAM PROGRAM_ARGS ignored)
endif()
cmake_path(GET nvcc PARENT_PATH nvcc_folder)
if(EXISTS "${nvcc_folder}/../lib/libcudart_static.a")
  string(APPEND CMAKE_CUDA_FLAGS_INIT " \"-L${nvcc_folder}/../lib\"")
endif()

# Every 8.x card runs sm_80's code. The driver compiles sm_90's PTX for cards after 9.x.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
if(NOT DEFINED CMAKE_CUDA_HOST_COMPILER AND NOT DEFINED ENV{CUDAHOSTCXX})
  set(CMAKE_CUDA_HOST_COMPILER "${CMAKE_CXX_COMPILER}")
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
cmake_minimum_required(VERSION 3.25.2)  # The first that knows C++20 for nvcc.
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.5)  # The first with cudaGetDriverEntryPointByVersion.
  message(FATAL_ERROR "${CMAKE_CUDA_COMPILER} is from CUDA ${CMAKE_CUDA_COMPILER_VERSION}, and kvfork "
                      "needs 12.5 or later. Set CUDACXX to a newer nvcc.")
endif()

# The static runtime opens the driver only when first called, so the build also runs without one.
find_library(KVFORK_CUDA_RUNTIME cudart_static REQUIRED NO_DEFAULT_PATH
             HINTS "${nvcc_folder}/../lib" ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})

function(kvfork_compile_cuda target)
  target_compile_features(${target} PRIVATE cuda_std_20)
  target_include_directories(${target} SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  # Same bits: a multiply and an add are fused only where the source says so.
  set(options --fmad=false --expt-relaxed-constexpr -Xcompiler=-ffp-contract=off,-Wall,-Wextra
              -Xcompiler=-Wno-missing-field-initializers -Xptxas=--warn-on-spills)
  if(KVFORK_WARNINGS_AS_ERRORS)
    list(APPEND options --Werror=all-warnings -Xcompiler=-Werror -Xptxas=--warning-as-error)
  endif()
  set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS "${options}")
endfunction()

# The runtime is installed with the library, so that a project which uses it needs no toolkit.
function(kvfork_link_cuda_runtime target)
  include(GNUInstallDirs)
  set(folder "${CMAKE_INSTALL_LIBDIR}/kvfork")
  target_link_libraries(${target} PUBLIC "$<BUILD_INTERFACE:${KVFORK_CUDA_RUNTIME}>"
    "$<INSTALL_INTERFACE:$<INSTALL_PREFIX>/${folder}/libcudart_static.a>" ${CMAKE_DL_LIBS} rt)
  if(NOT SKBUILD)
    file(REAL_PATH "${KVFORK_CUDA_RUNTIME}" runtime)
    install(FILES "${runtime}" DESTINATION "${folder}" RENAME libcudart_static.a)
  endif()
endfunction()
