# A program of its own, because it replaces operator new and mmap.
add_executable(kvfork_allocation_tests refusals.cpp sweeps.cpp)
kvfork_compile_options(kvfork_allocation_tests)
target_compile_options(kvfork_allocation_tests PRIVATE -O1)
target_include_directories(kvfork_allocation_tests PRIVATE .. "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(kvfork_allocation_tests PRIVATE kvfork GTest::gmock GTest::gtest_main)
target_link_options(kvfork_allocation_tests PRIVATE LINKER:--wrap=mmap)
kvfork_add_tests(kvfork_allocation_tests)
