add_executable(kvfork_example three_jobs.cpp)
kvfork_compile_options(kvfork_example)
target_link_libraries(kvfork_example PRIVATE kvfork::kvfork)
