kvfork_layer(prefix SOURCES host_states.cpp prefix_maker.cpp prompt.cpp USES loop)
