kvfork_layer(blocks SOURCES attention.cpp mlp.cpp rope.cpp USES model)
