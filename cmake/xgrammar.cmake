# The grammar engine behind constrained output, built from its source release.
execute_process(COMMAND ${PROJECT_SOURCE_DIR}/tools/setup.sh xgrammar COMMAND_ERROR_IS_FATAL ANY)
set(root ${PROJECT_SOURCE_DIR}/.deps/xgrammar)

# Sloop writes its grammars in EBNF, so the converters from other notations are left out.
file(GLOB sources RELATIVE ${root} ${root}/cpp/*.cc ${root}/cpp/support/*.cc)
list(FILTER sources EXCLUDE REGEX "/(json_schema_converter|lark_converter|structural_tag)\\.cc$")
list(APPEND sources xgrammar_omitted.cc)
# As one unit, its large headers are compiled once. UNITY_BUILD would do that with absolute paths,
# which keep ccache from sharing the result between checkouts.
list(TRANSFORM sources REPLACE "(.+)" "#include \"\\1\"\n")
list(JOIN sources "" includes)
file(CONFIGURE OUTPUT ${root}/unit.cc CONTENT "${includes}")

add_library(xgrammar STATIC EXCLUDE_FROM_ALL ${root}/unit.cc)
target_include_directories(xgrammar SYSTEM
  PUBLIC ${root}/include ${root}/3rdparty/dlpack/include
  PRIVATE ${root}/cpp ${root}/3rdparty/picojson ${CMAKE_CURRENT_LIST_DIR})
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_ENABLE_CPPTRACE=0)
target_link_libraries(xgrammar PUBLIC Threads::Threads)
# Its warnings are not ours to fix, and the linter finds its files in the compile commands.
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 COMPILE_OPTIONS -w
                                          EXPORT_COMPILE_COMMANDS OFF)
