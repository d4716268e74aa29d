# Each file of the page becomes a string in the program.
set(entries "")
foreach(name index.html icon.svg style.css
    attachments.js chat.js client.js markdown.js reply.js settings.js)
  file(READ ${name} content)
  string(APPEND entries "{\"${name}\", R\"page(${content})page\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name})
endforeach()
file(CONFIGURE OUTPUT page_files.inc CONTENT "@entries@" @ONLY)

sloop_library(page SOURCES page.cc)
target_include_directories(sloop_page PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
