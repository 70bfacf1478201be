// What ggml sees when it loads the plug-in: one accelerator device, and what that device takes.
#include <ggml-backend-impl.h>
#include <ggml-version.h>

#include <algorithm>
#include <string_view>

#include "attention.hpp"
#include "backend.hpp"
#include "buffers.hpp"
#include "errors.hpp"
#include "expert_layer.hpp"
#include "products.hpp"
#include "settings.hpp"
#include "tensors.hpp"

namespace cubemm::ggml {

namespace {

/// ggml's structs change without a new API version, so only the very same source is safe.
void check_host() {
  const auto clean = [](std::string_view commit) {
    return commit.substr(0, commit.find("-dirty"));
  };
  const std::string_view host = clean(ggml_commit());
  const std::string_view own = clean(GGML_COMMIT);
  // Git shortens a hash more in a smaller clone.
  const bool is_same_commit = host.starts_with(own) || own.starts_with(host);
  if (is_same_commit && ggml_version() == std::string_view(GGML_VERSION)) return;
  fail("the plug-in was built for ggml ", GGML_VERSION, " (", own, "), and this is ",
       ggml_version(), " (", host,
       "); rebuild it with `make llama LLAMA_CPP=<this program's source>`");
}

bool supports_op(ggml_backend_dev_t /*device*/, const ggml_tensor* node) {
  if (ggml_op_is_empty(node->op)) return true;
  // Only a product's weights may be packed.
  for (int index = is_product(*node) ? 1 : 0; index < GGML_MAX_SRC; ++index) {
    if (node->src[index] != nullptr && is_packed(*node->src[index])) return false;
  }
  if (node->op == GGML_OP_FLASH_ATTN_EXT) {
    const bool is_on_a_gpu = !gpus().empty() && !is_in_host_memory(*node->src[1]);
    return !is_on_trial() && !is_on_a_gpu && takes_attention(*node);
  }
  return is_product(*node) ? takes_product(*node) : is_part_of_expert_layer(*node);
}

void get_props(ggml_backend_dev_t device, ggml_backend_dev_props* props) {
  props->name = ggml_backend_dev_name(device);
  props->description = ggml_backend_dev_description(device);
  props->type = ggml_backend_dev_type(device);
  props->caps.buffer_from_host_ptr = Settings::get().mode == Mode::kInPlace;
  props->caps.mmap_support = true;
}

constexpr ggml_backend_device_i kDevice{
    .get_name = [](ggml_backend_dev_t) { return "cubemm"; },
    .get_description =
        [](ggml_backend_dev_t) {
          return Settings::get().mode == Mode::kPacked ? "cubemm, packed weights"
                                                       : "cubemm, weights in place";
        },
    .get_memory = [](ggml_backend_dev_t, size_t* free, size_t* total) { *free = *total = 0; },
    .get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_ACCEL; },
    .get_props = get_props,
    .init_backend = [](ggml_backend_dev_t device, const char*) { return make_backend(device); },
    .get_buffer_type = device_buffer_type,
    .buffer_from_host_ptr = [](ggml_backend_dev_t, void* data, size_t size,
                               size_t) { return ggml_backend_cpu_buffer_from_ptr(data, size); },
    .supports_op = supports_op,
    .supports_buft =
        [](ggml_backend_dev_t, ggml_backend_buffer_type_t type) {
          return holds_packed_weights(type) || ggml_backend_buft_is_host(type);
        }};

constexpr ggml_backend_reg_i kRegistry{
    .get_name = [](ggml_backend_reg_t) { return "cubemm"; },
    .get_device_count = [](ggml_backend_reg_t) -> size_t { return 1; },
    .get_device =
        [](ggml_backend_reg_t registry, size_t) {
          static ggml_backend_device device{kDevice, registry, nullptr};
          return &device;
        },
    .get_proc_address =
        [](ggml_backend_reg_t, const char* name) {
          const bool is_known = std::string_view(name) == "ggml_backend_set_n_threads";
          return is_known ? reinterpret_cast<void*>(set_threads) : nullptr;
        }};

}  // namespace

}  // namespace cubemm::ggml

/// ggml asks this first, and runs on without a back end that scores 0.
extern "C" [[gnu::visibility("default")]] int ggml_backend_score() {
  using namespace cubemm;
  const ggml_status status = ggml::guarded([] {
    ggml::check_host();
    ggml::Settings::get();
    cpu::current_isa();  // throws for a bad CUBEMM_MAX_ISA
  });
  return status == GGML_STATUS_SUCCESS ? 1 : 0;
}

extern "C" [[gnu::visibility("default")]] ggml_backend_reg_t ggml_backend_init() {
  static ggml_backend_reg registry{GGML_BACKEND_API_VERSION, cubemm::ggml::kRegistry, nullptr};
  return &registry;
}
