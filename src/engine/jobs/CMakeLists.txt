kvfork_layer(jobs
  SOURCES beam_task.cpp branch_task.cpp checks.cpp generation_task.cpp hidden_task.cpp
          mask_slot.cpp projection_task.cpp score_task.cpp
  USES decode prefix)
