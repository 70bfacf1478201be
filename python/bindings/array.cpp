#include "array.hpp"

#include <nanobind/ndarray.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <cstring>

#include "cubemm/core/buffer.hpp"
#include "cubemm/core/error.hpp"
#include "cubemm/core/limits.hpp"
#include "cubemm/ops/output.hpp"

namespace cubemm::python {

namespace {

/// Importing ml_dtypes takes longer than all else at start-up, so it waits until it is needed.
int numpy_bfloat16() {
  static int number = 0;  // set under the GIL
  if (number == 0) {
    const nb::object type = nb::module_::import_("ml_dtypes").attr("bfloat16");
    number = nb::cast<int>(nb::module_::import_("numpy").attr("dtype")(type).attr("num"));
  }
  return number;
}

struct Torch {
  nb::handle tensor;
  nb::handle to_dlpack;
  nb::handle is_neg;
  nb::handle storage_offset;
  nb::handle is_grad_enabled;
  nb::handle increment_version;
  nb::handle new_empty;
  /// Empty CPU tensors: new_empty on one is the quickest way to allocate its type.
  std::array<nb::handle, kDTypeCount> empty;
};

/// Null until the program has imported PyTorch, since only then can it hold a tensor.
const Torch* torch() {
  static Torch api;
  if (api.tensor) return &api;
  const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  if (!module || module.is_none()) return nullptr;
  const auto keep = [](nb::object object) { return object.release(); };
  const auto empty = [&](const char* type) {
    return keep(
        module.attr("empty")(0, nb::arg("dtype") = module.attr(type), nb::arg("device") = "cpu"));
  };
  const nb::object tensor = module.attr("Tensor");
  Torch found{keep(tensor),
              keep(nb::module_::import_("torch.utils.dlpack").attr("to_dlpack")),
              keep(tensor.attr("is_neg")),
              keep(tensor.attr("storage_offset")),
              keep(module.attr("is_grad_enabled")),
              keep(module.attr("autograd").attr("graph").attr("increment_version")),
              keep(tensor.attr("new_empty")),
              {}};
  for (const Format& format : kFormatTable) {
    found.empty.at(static_cast<size_t>(format.type)) =
        empty(is_dense(format.type) ? format.name : "uint8");
  }
  api = found;  // only now, since other threads run while PyTorch allocates
  return &api;
}

/// Axes `first` to `last` as one, whose stride is missing if they do not step evenly.
struct FoldedAxes {
  FoldedAxes(const Dims& shape, const int64_t* strides, int first, int last) {
    for (int axis = last - 1; axis >= first; --axis) {
      if (shape.extents[axis] == 1) continue;
      if (count == 1) stride = strides[axis];
      if (stride && strides[axis] != *stride * count) stride.reset();
      count *= shape.extents[axis];
    }
    if (count == 0) stride = 0;
  }

  int64_t count = 1;
  std::optional<int64_t> stride = 0;
};

}  // namespace

void initialise_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

std::string class_of(nb::handle object) { return nb::inst_name(object).c_str(); }

Dims Dims::with_last(int64_t extent) const {
  Dims changed = *this;
  changed.extents[rank - 1] = extent;
  return changed;
}

Dims Dims::without_last() const {
  Dims shorter = with_last(0);
  --shorter.rank;
  return shorter;
}

nb::tuple Dims::tuple() const {
  auto items = nb::steal<nb::tuple>(PyTuple_New(rank));
  if (!items) throw nb::python_error();
  for (int axis = 0; axis < rank; ++axis) {
    PyTuple_SET_ITEM(items.ptr(), axis, nb::int_(extents[axis]).release().ptr());
  }
  return items;
}

std::string Dims::text() const { return nb::repr(nb::list(tuple())).c_str(); }

Array::Array(const char* name, nb::handle object) : name_(name), object_(nb::borrow(object)) {
  if (PyArray_Check(object.ptr())) {
    import_numpy();
  } else if (const Torch* api = torch(); api != nullptr && nb::isinstance(object, api->tensor)) {
    import_torch();
  } else {
    fail<TypeError>(name, " is a ", class_of(object), "; expected a NumPy array or a CPU tensor");
  }
}

void Array::set_rank(int rank) {
  if (rank > kMaxRank) fail(name_, " has ", rank, " axes; expected at most ", kMaxRank);
  shape_.rank = rank;
}

void Array::import_numpy() {
  auto* array = reinterpret_cast<PyArrayObject*>(object_.ptr());
  writable_ = PyArray_ISWRITEABLE(array) && PyArray_ISNOTSWAPPED(array);
  if (!PyArray_ISNOTSWAPPED(array)) {
    object_ = object_.attr("astype")(object_.attr("dtype").attr("newbyteorder")());
    array = reinterpret_cast<PyArrayObject*>(object_.ptr());
  }
  const int type = PyArray_TYPE(array);
  const int64_t integer_bytes = PyArray_ISSIGNED(array) ? PyArray_ITEMSIZE(array) : 0;
  if (type == NPY_FLOAT32) type_ = DType::kFloat32;
  if (type == NPY_FLOAT16) type_ = DType::kFloat16;
  if (type >= NPY_USERDEF && type == numpy_bfloat16()) type_ = DType::kBFloat16;
  if (type == NPY_UINT8) type_ = DType::kE8M0;
  if (integer_bytes == 1) type_ = DType::kInt8;
  if (integer_bytes == 4) type_ = DType::kInt32;
  is_int64_ = integer_bytes == 8;
  data_ = static_cast<uint8_t*>(PyArray_DATA(array));
  set_rank(PyArray_NDIM(array));
  std::copy_n(PyArray_DIMS(array), shape_.rank, shape_.extents.begin());
  std::copy_n(PyArray_STRIDES(array), shape_.rank, strides_.begin());
}

void Array::import_torch() {
  library_ = Library::kTorch;
  // DLPack cannot say that a view is lazily negated.
  if (torch()->is_neg(object_).is(Py_True)) {
    object_ = object_.attr("resolve_neg")();
    writable_ = false;
  }
  nb::object capsule;
  try {
    capsule = torch()->to_dlpack(object_);
  } catch (const nb::python_error& error) {
    fail<TypeError>(name_, " cannot be read (", nb::str(error.value()).c_str(),
                    "); expected a strided CPU tensor");
  }
  const auto& tensor =
      *static_cast<const nb::dlpack::dltensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (tensor.device.device_type != nb::device::cpu::value) {
    fail<TypeError>(name_, " is on ", nb::str(nb::getattr(object_, "device")).c_str(),
                    "; expected the CPU");
  }
  using Code = nb::dlpack::dtype_code;
  const auto is = [&](Code code, int bits) {
    return tensor.dtype.code == static_cast<uint8_t>(code) && tensor.dtype.bits == bits;
  };
  if (is(Code::Float, 32)) type_ = DType::kFloat32;
  if (is(Code::Float, 16)) type_ = DType::kFloat16;
  if (is(Code::Bfloat, 16)) type_ = DType::kBFloat16;
  if (is(Code::UInt, 8)) type_ = DType::kE8M0;
  if (is(Code::Int, 8)) type_ = DType::kInt8;
  if (is(Code::Int, 32)) type_ = DType::kInt32;
  is_int64_ = is(Code::Int, 64);
  data_ = static_cast<uint8_t*>(tensor.data) + tensor.byte_offset;
  set_rank(tensor.ndim);
  const int64_t unit = tensor.dtype.bits / 8;
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    shape_.extents[axis] = tensor.shape[axis];
    strides_[axis] = tensor.strides[axis] * unit;
  }
  // Wrapper subclasses and freed storage export a null pointer plus the view's offset.
  const int64_t offset = nb::cast<int64_t>(torch()->storage_offset(object_)) * unit;
  if (reinterpret_cast<intptr_t>(data_) == offset &&
      std::count(tensor.shape, tensor.shape + tensor.ndim, 0) == 0) {
    fail<TypeError>(name_, " is a ", class_of(object_),
                    " with no memory of its own; expected a plain CPU tensor");
  }
}

Array Array::allocate(Library library, const Dims& shape, DType type) {
  double elements = 1;
  for (int axis = 0; axis < shape.rank; ++axis) {
    elements *= static_cast<double>(std::max<int64_t>(shape.extents[axis], 1));
  }
  if (elements > static_cast<double>(kMaxElements)) {
    fail("the result has shape ", shape.text(), "; expected 0 to ", kMaxElements, " elements");
  }
  if (library == Library::kTorch) {
    const Torch& api = *torch();
    Array array("out", api.new_empty(api.empty.at(static_cast<size_t>(type)), shape.tuple()));
    if (shape.rank > 0 && array.data_ != nullptr) {
      advise_huge_pages(array.data_, shape.extents[0] * array.strides_[0]);  // as NumPy does
    }
    return array;
  }
  const int number = type == DType::kFloat32    ? NPY_FLOAT32
                     : type == DType::kFloat16  ? NPY_FLOAT16
                     : type == DType::kBFloat16 ? numpy_bfloat16()
                     : type == DType::kInt8     ? NPY_INT8
                     : type == DType::kInt32    ? NPY_INT32
                                                : NPY_UINT8;
  const nb::object object = nb::steal(PyArray_SimpleNew(shape.rank, shape.extents.data(), number));
  if (!object) throw nb::python_error();
  return {"out", object};
}

void Array::fail_type(const char* expected) const {
  fail<TypeError>(name_, " is ", nb::str(nb::getattr(object_, "dtype")).c_str(), "; expected ",
                  expected);
}

DType Array::float_type() const {
  if (!type_ || !is_float(*type_)) fail_type("float32, float16 or bfloat16");
  return *type_;
}

DType Array::dense_type() const {
  if (!type_ || type_ == DType::kE8M0) fail_type("float32, float16 or bfloat16, or int8 operands");
  return *type_;
}

void Array::require_bytes() const {
  if (type_ != DType::kE8M0) fail_type("uint8");
}

void Array::require_writable() const {
  if (!writable_) fail(name_, " is read-only, byte-swapped or negated; expected a writable array");
  if (library_ == Library::kTorch && object_.attr("requires_grad").is(Py_True) &&
      torch()->is_grad_enabled().is(Py_True)) {
    fail(name_, " requires grad; expected one that does not, since this call records no gradient");
  }
}

void Array::require_apart(DType type) const {
  const int last = shape_.rank - 1;
  std::vector<BatchAxis> outer;
  outer.reserve(last);
  for (int axis = last - 1; axis >= 0; --axis) {
    outer.push_back({shape_.extents[axis], 0, 0, strides_[axis]});
  }
  check_output(name_, {data_, type, 1, 1, shape_.last(), 0, 0, strides_[last]}, 1, 1, shape_.last(),
               outer);
}

void Array::mark_written() const {
  if (library_ == Library::kTorch) torch()->increment_version(object_);
}

void Array::require_rank(int least, int most) const {
  if (shape_.rank >= least && shape_.rank <= most) return;
  const char* bound = least == most ? "" : shape_.rank < least ? "at least " : "at most ";
  const int rank = shape_.rank < least ? least : most;
  fail(name_, " has shape ", shape_.text(), "; expected ", bound, rank,
       rank == 1 ? " axis" : " axes");
}

void Array::require_shape(const Dims& expected) const {
  if (shape_ != expected) fail(name_, " has shape ", shape_.text(), "; expected ", expected.text());
}

std::vector<int64_t> Array::integers() {
  std::vector<int64_t> values;
  if (type_ != DType::kInt32 && !is_int64_) {
    for (const nb::handle item : object_.attr("flatten")().attr("tolist")()) {
      if (!PyLong_CheckExact(item.ptr()) || !nb::try_cast(item, values.emplace_back())) {
        fail_type("integers that fit int64");
      }
    }
    return values;
  }
  const View rows = view(DType::kInt32, Fold::kRows);
  values.reserve(rows.rows * rows.cols);
  for (int64_t row = 0; row < rows.rows; ++row) {
    for (int64_t col = 0; col < rows.cols; ++col) {
      int32_t narrow = 0;
      int64_t wide = 0;
      is_int64_ ? std::memcpy(&wide, rows.at(row, col), sizeof wide)
                : std::memcpy(&narrow, rows.at(row, col), sizeof narrow);
      values.push_back(wide + narrow);
    }
  }
  return values;
}

std::optional<View> Array::try_view(DType type, Fold fold) const {
  require_rank(1, kMaxRank);
  const int last = shape_.rank - 1;
  const int first_row_axis = fold == Fold::kRows ? 0 : std::max(0, last - 1);
  const FoldedAxes groups(shape_, strides_.data(), 0, first_row_axis);
  const FoldedAxes rows(shape_, strides_.data(), first_row_axis, last);
  check_size(name_, groups.count, rows.count, shape_.last());
  if (!groups.stride || !rows.stride) return std::nullopt;
  return View{data_,         type,           groups.count, rows.count,
              shape_.last(), *groups.stride, *rows.stride, strides_[last]};
}

View Array::view(DType type, Fold fold) {
  if (const auto direct = try_view(type, fold)) return *direct;
  *this = Array(name_, object_.attr(library_ == Library::kTorch ? "contiguous" : "copy")());
  return try_view(type, fold).value();
}

}  // namespace cubemm::python
