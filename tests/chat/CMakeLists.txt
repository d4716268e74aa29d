sloop_test(chat SOURCES chat_test.cc LINK sloop_chat)
