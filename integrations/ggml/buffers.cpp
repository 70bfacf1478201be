#include "buffers.hpp"

#include <ggml-backend-impl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <vector>

#include "errors.hpp"
#include "settings.hpp"
#include "tensors.hpp"

namespace cubemm::ggml {

namespace {

constexpr size_t kAlignment = 64;

/// float32 is left as it is, because such tensors are small or are no weights.
bool may_pack(const ggml_tensor& tensor) {
  return type_of(tensor).value_or(DType::kFloat32) != DType::kFloat32 &&
         tensor.view_src == nullptr && ggml_is_contiguous(&tensor) && !ggml_is_empty(&tensor) &&
         tensor.ne[0] <= kMaxK;
}

std::span<uint8_t> packed_memory(const ggml_tensor& tensor) {
  const View stack = stack_of(tensor, static_cast<uint8_t*>(tensor.data));
  return {stack.data,
          static_cast<size_t>(packed_bytes(stack.type, stack.groups, stack.rows, stack.cols))};
}

/// llama.cpp keeps its file mapped, so the pages that were packed would stay in the process's
/// memory too. Dropping pages loses nothing only where they are a shared mapping.
void drop_mapped_pages(const void* data, size_t size) {
  const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const uintptr_t first = (reinterpret_cast<uintptr_t>(data) + page - 1) / page * page;
  const uintptr_t last = (reinterpret_cast<uintptr_t>(data) + size) / page * page;
  std::ifstream maps("/proc/self/maps");
  uintptr_t begin = 0;
  uintptr_t end = 0;
  char dash = 0;
  for (std::string rest; first < last && getline(maps >> std::hex >> begin >> dash >> end, rest);) {
    if (begin > first || last > end || !rest.starts_with(" r--s")) continue;
    auto* bytes = static_cast<uint8_t*>(const_cast<void*>(data));
    madvise(bytes + (first - reinterpret_cast<uintptr_t>(data)), last - first, MADV_DONTNEED);
    return;
  }
}

void pack_into(ggml_tensor& tensor, const void* data) {
  pack(stack_of(tensor, static_cast<const uint8_t*>(data)), packed_memory(tensor));
  tensor.extra = &tensor;  // any address marks it as packed
}

std::vector<uint8_t> unpacked(const ggml_tensor& tensor) {
  std::vector<uint8_t> bytes(ggml_nbytes(&tensor));
  unpack(weights_of(tensor), stack_of(tensor, bytes.data()));
  return bytes;
}

/// These calls have no way to report a failure, and must not leave wrong bytes behind.
template <class Body>
void or_abort(const Body& body) {
  if (guarded(body) != GGML_STATUS_SUCCESS) GGML_ABORT("cubemm could not copy a tensor");
}

void set_tensor(ggml_backend_buffer_t buffer, ggml_tensor* tensor, const void* data, size_t offset,
                size_t size) {
  ggml_tensor& whole = tensor->view_src != nullptr ? *tensor->view_src : *tensor;
  const bool is_weight =
      ggml_is_quantized(whole.type) || buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
  or_abort([&] {
    if (is_weight && may_pack(*tensor) && size == ggml_nbytes(tensor)) {
      pack_into(whole, data);
      drop_mapped_pages(data, size);
    } else if (is_packed(whole)) {
      std::vector<uint8_t> bytes = unpacked(whole);
      std::memcpy(&bytes[tensor->view_offs + offset], data, size);
      pack_into(whole, bytes.data());
    } else {
      std::memcpy(static_cast<uint8_t*>(tensor->data) + offset, data, size);
    }
  });
}

void get_tensor(ggml_backend_buffer_t /*buffer*/, const ggml_tensor* tensor, void* data,
                size_t offset, size_t size) {
  const ggml_tensor& whole = tensor->view_src != nullptr ? *tensor->view_src : *tensor;
  or_abort([&] {
    if (is_packed(whole)) {
      std::memcpy(data, &unpacked(whole)[tensor->view_offs + offset], size);
    } else {
      std::memcpy(data, static_cast<const uint8_t*>(tensor->data) + offset, size);
    }
  });
}

Buffer& memory_of(ggml_backend_buffer_t buffer) { return *static_cast<Buffer*>(buffer->context); }

ggml_backend_buffer_t allocate_packed(ggml_backend_buffer_type_t type, size_t size) {
  static constexpr ggml_backend_buffer_i kInterface{
      .free_buffer = [](ggml_backend_buffer_t buffer) { delete &memory_of(buffer); },
      .get_base = [](ggml_backend_buffer_t buffer) -> void* { return memory_of(buffer).data(); },
      .set_tensor = set_tensor,
      .get_tensor = get_tensor,
      .clear = [](ggml_backend_buffer_t buffer,
                  uint8_t value) { std::memset(memory_of(buffer).data(), value, buffer->size); }};
  ggml_backend_buffer_t buffer = nullptr;
  guarded([&] {
    buffer =
        ggml_backend_buffer_init(type, kInterface, new Buffer(static_cast<int64_t>(size)), size);
  });
  return buffer;
}

size_t packed_size(ggml_backend_buffer_type_t /*type*/, const ggml_tensor* tensor) {
  size_t size = ggml_nbytes(tensor);
  if (may_pack(*tensor)) guarded([&] { size = std::max(size, packed_memory(*tensor).size()); });
  return size;
}

constinit ggml_backend_buffer_type packed_type{
    {.get_name = [](ggml_backend_buffer_type_t) { return "cubemm_packed"; },
     .alloc_buffer = allocate_packed,
     .get_alignment = [](ggml_backend_buffer_type_t) { return kAlignment; },
     .get_alloc_size = packed_size}};

ggml_backend_buffer_type_t type_for_weights() {
  return Settings::get().mode == Mode::kPacked ? &packed_type : ggml_backend_cpu_buffer_type();
}

constinit ggml_backend_buffer_type device_type{
    {.get_name = [](ggml_backend_buffer_type_t) { return "cubemm"; },
     .alloc_buffer =
         [](ggml_backend_buffer_type_t type, size_t size) {
           ggml_backend_buffer_t buffer =
               ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), size);
           if (buffer != nullptr) buffer->buft = type;
           return buffer;
         },
     .alloc_buffer_n =
         [](ggml_backend_buffer_type_t, ggml_tensor** tensors, int count) {
           return ggml_backend_buft_alloc_buffer_n(type_for_weights(), tensors, count);
         },
     .get_alignment = [](ggml_backend_buffer_type_t) { return kAlignment; },
     .is_host = [](ggml_backend_buffer_type_t) { return true; }}};

}  // namespace

ggml_backend_buffer_type_t device_buffer_type(ggml_backend_dev_t device) {
  // llama.cpp passes over a device that has the CPU's type, and so keeps the GPU's pinned memory.
  if (Settings::get().mode == Mode::kInPlace && !gpus().empty()) {
    return ggml_backend_cpu_buffer_type();
  }
  static const bool kIsSet = (packed_type.device = device_type.device = device) != nullptr;
  return kIsSet ? &device_type : nullptr;
}

bool holds_packed_weights(ggml_backend_buffer_type_t type) { return type == &packed_type; }

bool is_packed(const ggml_tensor& tensor) {
  const ggml_tensor& whole = tensor.view_src != nullptr ? *tensor.view_src : tensor;
  return whole.buffer != nullptr && holds_packed_weights(whole.buffer->buft) &&
         whole.extra != nullptr;
}

Operand weights_of(const ggml_tensor& tensor) {
  const View stack = stack_of(tensor, static_cast<uint8_t*>(tensor.data));
  if (!is_packed(tensor)) return stack;
  return packed_view(packed_memory(tensor), stack.type, stack.groups, stack.rows, stack.cols);
}

}  // namespace cubemm::ggml
