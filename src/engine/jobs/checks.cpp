#include "engine/jobs/checks.h"

#include "base/text.h"

namespace kvfork {

void check_top_count(std::size_t count, std::size_t vocab_size, const char* name) {
  if (count <= vocab_size) return;
  throw InputError(
      concat(name, " is ", count, ". Choose from 0 to the vocabulary's ", vocab_size, "."));
}

void check_answer(const Reduced& answer) {
  if (answer.status == Reduced::Status::kNotFinite) {
    throw ModelError("The model's logits are not finite. Check its weights and any prefix.");
  }
  if (answer.status == Reduced::Status::kNothingToDraw) {
    throw InputError(
        "allow, logit_bias, min_new_tokens and any grammar together ban every token that the "
        "model's generation_config.json does not. Loosen one.");
  }
}

void check_output(std::span<const float> out, std::size_t size) {
  if (out.size() == size) return;
  throw InputError(
      concat("The output has room for ", out.size(), " numbers, and needs ", size, "."));
}

void rethrow_with_label(const std::exception_ptr& error, const std::string& label) {
  try {
    std::rethrow_exception(error);
  } catch (const ContextOverflow& cause) {
    throw ContextOverflow(label + cause.what());
  } catch (const InputError& cause) {
    throw InputError(label + cause.what());
  } catch (const PrefixError& cause) {
    throw PrefixError(cause.kind(), label + cause.what());
  } catch (const OutOfMemory& cause) {
    throw OutOfMemory(label + cause.what());
  } catch (const ModelError& cause) {
    throw ModelError(label + cause.what());
  }
}

void rethrow_for_request(const std::exception_ptr& error, std::size_t index, std::size_t count) {
  rethrow_with_label(error, count > 1 ? concat("Row ", index, ": ") : "");
}

}  // namespace kvfork
