kvfork_layer(tensor SOURCES element.cpp tensor_source.cpp)
