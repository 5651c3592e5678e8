# Also a project of its own, which uses an installed kvfork: copy this folder to start one.
cmake_minimum_required(VERSION 3.22)
project(kvfork_example LANGUAGES CXX)

add_executable(kvfork_example three_jobs.cpp)
if(PROJECT_IS_TOP_LEVEL)
  find_package(kvfork 0.1 REQUIRED)
else()
  kvfork_compile_options(kvfork_example)
endif()
target_link_libraries(kvfork_example PRIVATE kvfork::kvfork)
