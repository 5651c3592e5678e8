kvfork_layer(model SOURCES generation_config.cpp loader.cpp transformer.cpp USES adapters backend)
