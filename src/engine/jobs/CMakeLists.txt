kvfork_layer(jobs
  SOURCES branch_task.cpp checks.cpp generation_task.cpp mask_slot.cpp projection_task.cpp
          score_task.cpp
  USES decode prefix)
