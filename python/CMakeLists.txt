find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_DIR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind REQUIRED CONFIG)
find_package(nlohmann_json REQUIRED)

nanobind_add_module(sloop_python NB_SUPPRESS_WARNINGS
  native/arrays.cc
  native/interpreter.cc
  native/module.cc
  native/policy.cc
  native/policy_server.cc
  native/service.cc)
target_include_directories(sloop_python PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(sloop_python PRIVATE SLOOP_VERSION="${PROJECT_VERSION}")
target_link_libraries(sloop_python PRIVATE sloop_cli sloop_flags sloop_backends sloop_hub sloop_server
  nlohmann_json::nlohmann_json)
target_link_options(sloop_python PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map)
sloop_unite_folders(sloop_python)
sloop_link_optimised_code_first(sloop_python)
# Its warnings are not ours to fix, and the linter finds its files in the compile commands.
target_compile_options(nanobind-static PRIVATE -w)
set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# With links to the sources beside the module, this folder can go on PYTHONPATH.
set(package ${CMAKE_CURRENT_BINARY_DIR}/sloop)
set_target_properties(sloop_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB entries RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/sloop CONFIGURE_DEPENDS sloop/*.py* sloop/py.typed)
foreach(entry ${entries} libero)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/sloop/${entry} ${package}/${entry} SYMBOLIC)
endforeach()

install(TARGETS sloop_python LIBRARY DESTINATION sloop COMPONENT python EXCLUDE_FROM_ALL)
