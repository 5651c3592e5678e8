kvfork_layer(cache SOURCES page_pool.cpp prefix_tree.cpp)
