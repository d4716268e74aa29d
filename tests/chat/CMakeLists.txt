sloop_test(chat SOURCES chat_test.cc reply_reader_test.cc LINK sloop_chat)
