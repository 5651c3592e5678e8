kvfork_layer(tensor
  SOURCES element.cpp quantised.cpp reordered_rows.cpp row_reader.cpp token_states.cpp)
