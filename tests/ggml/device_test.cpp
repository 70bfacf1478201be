// Loading, settings, buffers, and sharing a graph with a GPU.
#include <dlfcn.h>
#include <ggml-backend-impl.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

#include "graph.hpp"

namespace {
const char* pretended_commit = nullptr;
}

/// Stands in front of ggml's own, so that a test can pose as another host.
extern "C" const char* ggml_commit() {
  if (pretended_commit != nullptr) return pretended_commit;
  return reinterpret_cast<decltype(&ggml_commit)>(dlsym(RTLD_NEXT, "ggml_commit"))();
}

namespace cubemm::test {
namespace {

std::string log_of_declining() {
  cpu_device();
  testing::internal::CaptureStderr();
  EXPECT_EQ(plugin_device(), nullptr);
  return testing::internal::GetCapturedStderr();
}

TEST(Loading, DeclinesAnotherHost) {
  pretended_commit = "0123abc";
  EXPECT_NE(log_of_declining().find("(0123abc); rebuild it"), std::string::npos);
}

TEST(Loading, DeclinesASettingThatMeansNothing) {
  setenv("CUBEMM_GGML_WEIGHTS", "mapped", 1);
  EXPECT_NE(log_of_declining().find("is 'mapped'; expected packed or in-place"), std::string::npos);
}

struct Product : Graph {
  Product(ggml_backend_dev_t home, int64_t tokens, const std::vector<ggml_backend_dev_t>& devices,
          ggml_prec least = GGML_PREC_UNDEFINED)
      : Graph(home),
        w(weights(GGML_TYPE_Q8_0, 64, 70)),
        x(values(64, tokens)),
        out(ggml_mul_mat(context(), w, x)) {
    ggml_prec_set_src(out, least, 1);
    schedule({out}, devices);
  }

  /// Computes, and returns the largest difference from float64.
  double error() {
    EXPECT_EQ(compute(), GGML_STATUS_SUCCESS);
    std::vector<uint8_t> bytes(ggml_nbytes(w));
    ggml_backend_tensor_get(w, bytes.data(), 0, bytes.size());
    std::vector<float> ws(ggml_nelements(w));
    ggml_get_type_traits(w->type)->to_float(bytes.data(), ws.data(), std::ssize(ws));
    const std::vector<float> xs = floats_of(x), sums = floats_of(out);
    double largest = 0;
    for (size_t i = 0; i < sums.size(); ++i) {
      double sum = 0;
      for (size_t k = 0; k < 64; ++k) sum += double{xs[i / 70 * 64 + k]} * ws[i % 70 * 64 + k];
      largest = std::max(largest, std::abs(sum - sums[i]));
    }
    return largest;
  }

  ggml_tensor* w;
  ggml_tensor* x;
  ggml_tensor* out;
};

TEST(Activations, AreRoundedUnlessTheNodeForbidsIt) {
  const double rounded = Product(plugin_device(), 9, {plugin_device()}).error();
  EXPECT_TRUE(rounded > 1e-3 && rounded < 0.1) << rounded;
  EXPECT_LT(Product(plugin_device(), 9, {plugin_device()}, GGML_PREC_BF16).error(), 1e-5);
}

TEST(Activations, StayExactWithTheSetting) {
  setenv("CUBEMM_GGML_ACTIVATIONS", "exact", 1);
  EXPECT_LT(Product(plugin_device(), 9, {plugin_device()}).error(), 1e-5);
}

TEST(PackedWeights, TakeAndGiveAnyPartOfTheirBytes) {
  const auto changed_bytes = [](ggml_backend_dev_t device) {
    const Product product(device, 1, {plugin_device()});
    EXPECT_EQ(ggml_backend_buffer_is_host(product.w->buffer), device == cpu_device());
    const std::vector<uint8_t> ones(50, 1);
    ggml_backend_tensor_set(product.w, ones.data(), 1000, ones.size());
    std::vector<uint8_t> bytes(2000);
    ggml_backend_tensor_get(product.w, bytes.data(), 7, bytes.size());
    return bytes;
  };
  EXPECT_EQ(changed_bytes(plugin_device()), changed_bytes(cpu_device()));
}

TEST(PackedWeights, ReachOtherOperationsInGgmlsOrder) {
  Graph ours(plugin_device()), stock(cpu_device());
  const auto build = [](Graph& graph) {
    ggml_tensor* w = graph.weights(GGML_TYPE_Q8_0, 64, 70);
    ggml_tensor* rows = ggml_view_2d(graph.context(), w, 64, 20, w->nb[1], 9 * w->nb[1]);
    ggml_tensor* x = ggml_get_rows(graph.context(), w, graph.ids({3, 69}, 2));
    ggml_tensor* out = ggml_mul_mat(graph.context(), rows, x);
    graph.schedule({out}, {plugin_device()});
    EXPECT_EQ(graph.compute(), GGML_STATUS_SUCCESS);
    return out;
  };
  EXPECT_EQ(floats_of(build(ours)), floats_of(build(stock)));
}

TEST(PackedWeights, ThatDoNotFitGiveNoBuffer) {
  const ggml_context_ptr context(ggml_init({1 << 16, nullptr, /*no_alloc=*/true}));
  ggml_new_tensor_3d(context.get(), GGML_TYPE_F16, 1 << 15, 1 << 14, 1 << 15);
  EXPECT_EQ(ggml_backend_alloc_ctx_tensors_from_buft(context.get(),
                                                     ggml_backend_dev_buffer_type(plugin_device())),
            nullptr);
}

/// It takes every operation, and asks for products of 32 rows or more, as ggml's CUDA device does.
ggml_backend_dev_t register_stub_gpu() {
  static ggml_backend_buffer_type memory = *ggml_backend_cpu_buffer_type();
  static ggml_guid guid{};
  static ggml_backend_device device{};
  device.iface.get_name = device.iface.get_description = [](ggml_backend_dev_t) { return "stub"; };
  device.iface.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
  device.iface.get_buffer_type = [](ggml_backend_dev_t) { return &memory; };
  device.iface.supports_op = [](ggml_backend_dev_t, const ggml_tensor*) { return true; };
  device.iface.supports_buft = [](ggml_backend_dev_t, ggml_backend_buffer_type_t type) {
    return type == &memory;
  };
  device.iface.offload_op = [](ggml_backend_dev_t, const ggml_tensor* node) {
    return node->ne[1] >= 32;
  };
  device.iface.init_backend = [](ggml_backend_dev_t self, const char*) {
    auto* backend = new ggml_backend{&guid, {}, self, nullptr};
    backend->iface.get_name = [](ggml_backend_t) { return "stub"; };
    backend->iface.free = [](ggml_backend_t own) { delete own; };
    return backend;
  };
  ggml_backend_device_register(&device);
  return &device;
}

TEST(BesideAGpu, WeightsStayInPlaceAndLongPromptsAreOffloaded) {
  ggml_backend_dev_t gpu = register_stub_gpu();
  ggml_backend_dev_t plugin = plugin_device();
  EXPECT_EQ(ggml_backend_dev_buffer_type(plugin), ggml_backend_cpu_buffer_type());
  const Product prompt(plugin, 32, {gpu, plugin});
  EXPECT_EQ(prompt.device_of(prompt.out), gpu);
  Product few(plugin, 31, {gpu, plugin});
  EXPECT_EQ(few.device_of(few.out), plugin);
  EXPECT_LT(few.error(), 0.1);
  const Product one(plugin, 1, {gpu, plugin});
  EXPECT_EQ(one.device_of(one.out), cpu_device());
}

}  // namespace
}  // namespace cubemm::test
