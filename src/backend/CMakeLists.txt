kvfork_layer(backend USES tensor sampler)
