kvfork_layer(tensor SOURCES element.cpp row_reader.cpp)
