kvfork_layer(cache SOURCES lease_states.cpp page_pool.cpp prefix_tree.cpp snapshots.cpp)
