// Strided loops, and an interpreter that runs a table of them. library.py lays the table out.
// Nothing here depends on a task, so it is compiled once for a machine.

#include <cmath>
#include <cstdint>
#include <cstring>
#include <utility>

namespace {

using f32 = float;
using i64 = std::int64_t;
using i32 = std::int32_t;
using b8 = std::uint8_t;

constexpr int most_operands = 4, most_dims = 6;

// The first operand is written. The first dimension is the innermost, and strides count bytes.
struct Loop {
  i64 kernel, operands, dims, shape[most_dims];
  struct {
    i64 buffer, offset, strides[most_dims];
  } operand[most_operands];
};

// A kernel runs the innermost dimension.
using Kernel = void (*)(i64 count, char* const* data, const i64* strides);

thread_local bool out_of_range;

template <class T>
T& at(char* data, i64 offset) { return *reinterpret_cast<T*>(data + offset); }

// out = f(inputs...), with loops that vectorise where each input is contiguous or one value.
template <auto f>
struct Map;

template <class Out, class... In, Out (*f)(In...)>
struct Map<f> {
  template <unsigned repeated, std::size_t... i>
  static void dense(i64 count, Out* out, const In*... in) {
    for (i64 k = 0; k < count; ++k) out[k] = f(in[repeated >> i & 1 ? 0 : k]...);
  }

  template <std::size_t... i>
  static void each(i64 count, char* const* data, const i64* strides, std::index_sequence<i...>) {
    char* const out = data[0];
    char* const in[] = {data[i + 1]...};
    const i64 out_stride = strides[0], in_strides[] = {strides[i + 1]...};
    if (out_stride == sizeof(Out) && ((in_strides[i] == sizeof(In) || !in_strides[i]) && ...)) {
      Out* first = &at<Out>(out, 0);
      // Bit i is set if input i is one value. The rarer patterns take the loop below.
      switch (((unsigned(!in_strides[i]) << i) | ...)) {
        case 0: return dense<0, i...>(count, first, &at<In>(in[i], 0)...);
        case 1: return dense<1, i...>(count, first, &at<In>(in[i], 0)...);
        case 2: return dense<2, i...>(count, first, &at<In>(in[i], 0)...);
        case 4: return dense<4, i...>(count, first, &at<In>(in[i], 0)...);
        case 6: return dense<6, i...>(count, first, &at<In>(in[i], 0)...);
      }
    }
    for (i64 k = 0; k < count; ++k)
      at<Out>(out, k * out_stride) = f(at<In>(in[i], k * in_strides[i])...);
  }

  static void run(i64 count, char* const* data, const i64* strides) {
    each(count, data, strides, std::index_sequence_for<In...>{});
  }
};

// out = f(a, b). To reduce `b`, `a` is `out` itself, which stands still along those dimensions.
template <class T, T (*f)(T, T)>
void reduce(i64 count, char* const* data, const i64* strides) {
  if (strides[0]) return Map<f>::run(count, data, strides);
  constexpr i64 lanes = 16;
  T total = at<T>(data[1], 0);
  i64 k = 0;
  if (strides[2] == sizeof(T) && count >= 2 * lanes) {
    const T* in = &at<T>(data[2], 0);
    T partial[lanes];
    std::memcpy(partial, in, sizeof partial);
    for (k = lanes; k + lanes <= count; k += lanes)
      for (i64 lane = 0; lane < lanes; ++lane) partial[lane] = f(partial[lane], in[k + lane]);
    for (T value : partial) total = f(total, value);
  }
  for (; k < count; ++k) total = f(total, at<T>(data[2], k * strides[2]));
  at<T>(data[0], 0) = total;
}

// The operands are the picked values, the table that they are picked from, and offsets into it.
template <class T>
void take(i64 count, char* const* data, const i64* strides) {
  char *const out = data[0], *const table = data[1], *const offsets = data[2];
  const i64 out_stride = strides[0], table_stride = strides[1], offset_stride = strides[2];
  if (!offset_stride && out_stride == sizeof(T) && table_stride == sizeof(T)) {
    std::memcpy(out, table + at<i64>(offsets, 0), count * sizeof(T));
    return;
  }
  for (i64 k = 0; k < count; ++k)
    at<T>(out, k * out_stride) = at<T>(table, k * table_stride + at<i64>(offsets, k * offset_stride));
}

// The operands are the table, the values, and offsets into the table.
template <class T, bool accumulate>
void put(i64 count, char* const* data, const i64* strides) {
  for (i64 k = 0; k < count; ++k) {
    T& place = at<T>(data[0], k * strides[0] + at<i64>(data[2], k * strides[2]));
    place = accumulate ? place + at<T>(data[1], k * strides[1]) : at<T>(data[1], k * strides[1]);
  }
}

i64 offset_of(i64 index, i64 size, i64 stride) {
  if (index >= -size && index < size) return (index < 0 ? index + size : index) * stride;
  out_of_range = true;
  return 0;
}

template <class To, class From> To cast(From x) { return To(x); }
template <class T> b8 nonzero(T x) { return x != 0; }
template <class T> T add(T a, T b) { return a + b; }
template <class T> T sub(T a, T b) { return a - b; }
template <class T> T mul(T a, T b) { return a * b; }
template <class T> T neg(T x) { return -x; }
template <class T> T magnitude(T x) { return std::abs(x); }
// As in torch, a NaN on either side wins.
template <class T> T minimum(T a, T b) { return (a < b) | (a != a) ? a : b; }
template <class T> T maximum(T a, T b) { return (a > b) | (a != a) ? a : b; }
template <class T> T clamp(T x, T low, T high) { return minimum(maximum(x, low), high); }
template <class T> T where(b8 condition, T a, T b) { return condition ? a : b; }
template <class T> b8 eq(T a, T b) { return a == b; }
template <class T> b8 ne(T a, T b) { return a != b; }
template <class T> b8 lt(T a, T b) { return a < b; }
template <class T> b8 le(T a, T b) { return a <= b; }
f32 divide(f32 a, f32 b) { return a / b; }
f32 add_product(f32 total, f32 a, f32 b) { return total + a * b; }
f32 sub_product(f32 total, f32 a, f32 b) { return total - a * b; }
f32 lerp(f32 a, f32 b, f32 t) { return t < 0.5f ? a + t * (b - a) : b - (1 - t) * (b - a); }
f32 frac(f32 x) { return x - std::trunc(x); }
f32 modulo(f32 a, f32 b) {
  const f32 rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
i64 whole_modulo(i64 a, i64 b) {
  const i64 rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
f32 nan_to_num(f32 x, f32 nan, f32 large) {
  return x != x ? nan : !std::isinf(x) ? x : x > 0 ? large : -large;
}

// A name ends with the type in which its kernel computes.
#define MAP(name, T, f) {#name "_" #T, Map<f>::run}
#define ANY_TYPE(T)                                                                  \
  MAP(from_f32, T, (cast<T, f32>)), MAP(from_i64, T, (cast<T, i64>)),                \
  MAP(from_i32, T, (cast<T, i32>)), MAP(from_b8, T, (cast<T, b8>))
#define COMMON(T)                                                                    \
  MAP(where, T, where<T>), MAP(eq, T, eq<T>), MAP(ne, T, ne<T>),                     \
  {"minimum_" #T, reduce<T, minimum<T>>}, {"maximum_" #T, reduce<T, maximum<T>>},    \
  {"take_" #T, take<T>}, {"put_" #T, put<T, false>}
#define NUMBER(T)                                                                    \
  {"add_" #T, reduce<T, add<T>>}, MAP(sub, T, sub<T>), MAP(mul, T, mul<T>),          \
  MAP(neg, T, neg<T>), MAP(abs, T, magnitude<T>), MAP(clamp, T, clamp<T>),           \
  MAP(lt, T, lt<T>), MAP(le, T, le<T>), MAP(from_##T, b8, nonzero<T>),               \
  {"put_add_" #T, put<T, true>}

const struct {
  const char* name;
  Kernel run;
} kernels[] = {
    ANY_TYPE(f32), ANY_TYPE(i64), MAP(from_b8, b8, (cast<b8, b8>)),
    COMMON(f32), COMMON(i64), COMMON(b8), NUMBER(f32), NUMBER(i64),
    MAP(offset, i64, offset_of), MAP(remainder, i64, whole_modulo), MAP(mul, b8, mul<b8>),
    MAP(div, f32, divide), MAP(add_product, f32, add_product), MAP(sub_product, f32, sub_product),
    MAP(lerp, f32, lerp), MAP(frac, f32, frac),
    MAP(remainder, f32, modulo), MAP(nan_to_num, f32, nan_to_num),
    MAP(sqrt, f32, sqrtf), MAP(exp, f32, expf), MAP(log, f32, logf), MAP(tanh, f32, tanhf),
    MAP(sin, f32, sinf), MAP(cos, f32, cosf), MAP(atan2, f32, atan2f),
    MAP(floor, f32, floorf), MAP(round, f32, nearbyintf), MAP(copysign, f32, copysignf),
    {nullptr, nullptr},
};

void run_loop(const Loop& loop, char* const* buffers) {
  char* data[most_operands];
  i64 inner_strides[most_operands], index[most_dims] = {};
  for (int i = 0; i < loop.operands; ++i) {
    data[i] = buffers[loop.operand[i].buffer] + loop.operand[i].offset;
    inner_strides[i] = loop.operand[i].strides[0];
  }
  for (int dim = 0; dim < loop.dims;) {
    kernels[loop.kernel].run(loop.shape[0], data, inner_strides);
    for (dim = 1; dim < loop.dims; ++dim) {
      const bool wraps = ++index[dim] == loop.shape[dim];
      const i64 move = wraps ? 1 - loop.shape[dim] : 1;
      for (int i = 0; i < loop.operands; ++i) data[i] += move * loop.operand[i].strides[dim];
      if (!wraps) break;
      index[dim] = 0;
    }
  }
}

}  // namespace

extern "C" const char* kernel_name(int index) { return kernels[index].name; }

// Returns false, and stops, if an index is out of range.
extern "C" bool run_loops(const Loop* loops, i64 count, char* const* buffers) {
  out_of_range = false;
  for (i64 i = 0; i < count && !out_of_range; ++i) run_loop(loops[i], buffers);
  return !out_of_range;
}
