kvfork_layer(tensor SOURCES element.cpp reordered_rows.cpp row_reader.cpp token_states.cpp)
