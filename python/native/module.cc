#include <exception>
#include <stdexcept>

#include "python/native/bindings.h"

namespace sloop::python {
namespace {

// Whatever else is thrown goes on to nanobind, which makes a MemoryError of bad_alloc.
void raise_engine_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::runtime_error& error) {
    const nb::object type = nb::module_::import_("sloop._errors").attr("Error");
    PyErr_SetObject(type.ptr(), readable_text(error.what()).ptr());
  }
}

}  // namespace
}  // namespace sloop::python

NB_MODULE(_native, module) {
  namespace python = sloop::python;
  // A daemon thread may rightly still hold a model when the interpreter ends.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(python::raise_engine_error);
  module.attr("version") = SLOOP_VERSION;
  python::bind_service(module);
  python::bind_policy(module);
  python::bind_policy_server(module);
}
