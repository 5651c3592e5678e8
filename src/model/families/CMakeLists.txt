kvfork_layer(families
  SOURCES families.cpp gpt2.cpp gpt_neox.cpp llama.cpp llama_parts.cpp mistral.cpp qwen2.cpp
          qwen3.cpp
  USES blocks)
