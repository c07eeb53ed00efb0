// Type traits with no header, which a parameter's name might break.
#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wold-style-cast"
#pragma GCC diagnostic ignored "-Wmissing-declarations"
namespace {
template <class ktune_T> struct ktune_bare { typedef ktune_T ktune_type; };
template <class ktune_T> struct ktune_bare<ktune_T &> : ktune_bare<ktune_T> {};
template <class ktune_T> struct ktune_bare<const ktune_T> : ktune_bare<ktune_T> {};

// The size is 0 for all but numbers.
template <unsigned ktune_B, bool ktune_F> struct ktune_number {
  static constexpr unsigned ktune_bytes = ktune_B;
  static constexpr bool ktune_float = ktune_F;
};
template <class ktune_T> struct ktune_kind : ktune_number<0, false> {};
#define KTUNE_NUMBER(ktune_T, ktune_F) \
  template <> struct ktune_kind<ktune_T> : ktune_number<sizeof(ktune_T), ktune_F> {};
#define KTUNE_INTEGER(ktune_T) KTUNE_NUMBER(signed ktune_T, false) KTUNE_NUMBER(unsigned ktune_T, false)
KTUNE_INTEGER(char) KTUNE_INTEGER(short) KTUNE_INTEGER(int) KTUNE_INTEGER(long) KTUNE_INTEGER(long long)
KTUNE_NUMBER(float, true) KTUNE_NUMBER(double, true)

template <class ktune_T> struct ktune_pointer { static constexpr bool ktune_is = false; typedef void ktune_type; };
template <class ktune_T> struct ktune_pointer<ktune_T *> : ktune_bare<ktune_T> { static constexpr bool ktune_is = true; };
template <class ktune_T> struct ktune_pointer<ktune_T *__restrict> : ktune_pointer<ktune_T *> {};

// A pointer to void, char or a structure takes any buffer. Signs may differ.
template <class ktune_P, class ktune_Q = ktune_pointer<typename ktune_bare<ktune_P>::ktune_type>,
          class ktune_K = ktune_kind<typename ktune_Q::ktune_type>>
constexpr bool ktune_takes_buffer(unsigned ktune_B, bool ktune_F) {
  return ktune_Q::ktune_is && (ktune_K::ktune_bytes == 0 || (ktune_K::ktune_bytes == ktune_B && ktune_K::ktune_float == ktune_F));
}

// A scalar may widen. Integers also serve for bool, char and enumerations.
template <class ktune_P, class ktune_T = typename ktune_bare<ktune_P>::ktune_type, class ktune_K = ktune_kind<ktune_T>>
constexpr bool ktune_takes_scalar(unsigned ktune_B, bool ktune_F) {
  return !ktune_pointer<ktune_T>::ktune_is && ktune_K::ktune_float == ktune_F && (ktune_K::ktune_bytes == 0 || ktune_K::ktune_bytes >= ktune_B);
}

// Half-precision types have many names, so only the size can be checked.
template <class ktune_P> constexpr bool ktune_takes_bits(unsigned ktune_B, bool) { return sizeof(ktune_P) == ktune_B; }

template <class ktune_D, class ktune_F> float ktune_single(ktune_D, ktune_F *) { return 0; }
template <class ktune_D, class ktune_T> ktune_T ktune_second(ktune_D, ktune_T ktune_value) { return ktune_value; }
}
