kvfork_layer(base SOURCES allocation.cpp hash.cpp machine.cpp memory.cpp profile.cpp text.cpp thread_pool.cpp)
target_link_libraries(kvfork_base PUBLIC Threads::Threads)
