#include <array>
#include <new>

#include "bindings.h"

namespace kvfork::bindings {
namespace {

template <typename... Arguments>
void raise(const char* name, const char* message, const Arguments&... arguments) {
  const nb::object type = nb::module_::import_("kvfork.errors").attr(name);
  PyErr_SetObject(type.ptr(), type(to_text(message), arguments...).ptr());
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  constexpr std::array kKinds = {"unusable", "io", "damaged", "foreign", "newer", "mismatch"};
  try {
    std::rethrow_exception(exception);
  } catch (const ContextOverflow& error) {
    raise("ContextOverflow", error.what());
  } catch (const InputError& error) {
    raise("InputError", error.what());
  } catch (const ModelError& error) {
    raise("ModelError", error.what());
  } catch (const OutOfMemory& error) {
    raise("OutOfMemory", error.what());
  } catch (const PrefixError& error) {
    raise("PrefixError", error.what(), kKinds.at(static_cast<std::size_t>(error.kind())));
  } catch (const Error& error) {
    raise("Error", error.what());
  } catch (const std::bad_alloc&) {
    raise("OutOfMemory", "The system refused more memory. Ask for less in each call.");
  }
}

}  // namespace

void bind_errors() { nb::register_exception_translator(translate); }

}  // namespace kvfork::bindings
