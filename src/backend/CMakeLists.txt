kvfork_layer(backend SOURCES self_check.cpp trial.cpp USES tensor sampler)
