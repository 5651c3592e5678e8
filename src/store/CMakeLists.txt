kvfork_layer(store
  SOURCES change_log.cpp prefix_description.cpp prefix_file.cpp prefix_layout.cpp prefix_store.cpp
          provenance.cpp staged_file.cpp store.cpp store_folder.cpp store_index.cpp
  USES formats)
