kvfork_layer(blocks SOURCES rope.cpp USES model)
