# The program again, with Engine::submit wrapped: see scripted_engine.cc.
set(submit_symbol
  _ZN5sloop6Engine6submitESt6vectorINS_7RequestESaIS2_EERKSt10shared_ptrINS_5InboxEE)
add_executable(scripted_sloop scripted_engine.cc)
target_compile_definitions(scripted_sloop PRIVATE SUBMIT_SYMBOL="${submit_symbol}")
target_link_libraries(scripted_sloop PRIVATE sloop_cli sloop_flags sloop_engine)
target_link_options(scripted_sloop PRIVATE LINKER:--wrap=${submit_symbol})
