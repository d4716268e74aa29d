sloop_test(models SOURCES config_test.cc published_test.cc LINK sloop_models sloop_backends)
target_compile_definitions(models_test PRIVATE
  SLOOP_SHARED_FOLDER="${PROJECT_SOURCE_DIR}/../shared")
