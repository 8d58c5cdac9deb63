#define CAT(a, b) a##b
#define XCAT(a, b) CAT(a, b)
#define STR(x) #x
#define XSTR(x) STR(x)
#define THIRD(a, b, c, ...) c
#define COUNT(...) THIRD(0, ##__VA_ARGS__, 1, 0)
#define THREE(a, b, c) a##b##c
#define EMPTY
#define self self + 1
#define f(a) a * g
#define g(a) f(a)
#define SPL\
ICED 7

#if -1 < 0u || defined(NOTHING) || (0 && 1 / 0) || 0xffffffff + 1 != 4294967296
#error wrong
#elif defined EMPTY && 'a' == 97 ? __OPENCL_C_VERSION__ >= CL_VERSION_1_2 : 0
#define TAKEN 1
#else
#  if it's never read
#  endif
#endif

bool same(constant char *a, constant char *b) {
    while (*a && *a == *b) a++, b++;
    return *a == *b;
}

TEST {
    int xy = 3, g = 5;
    CHECK(CAT(x, y) == 3 && XCAT(SPLICED, 1) == 71 && TAKEN);
    CHECK(THREE(1, , 2) == 12 && THREE(, , 4) == 4 && CAT(, ) 1);
    CHECK(COUNT() == 0 && COUNT(a) == 1);
    CHECK(same(STR(  a  +"\n"), "a +\"\\n\""));
    CHECK(same(XSTR(self), "self + 1"));
    CHECK(f(2)(9) == 90);
    CHECK(__COUNTER__ + 1 == __COUNTER__);
    CHECK(FLT_MAX < INFINITY && isnan(NAN) && M_PI_F == (float)M_PI && sizeof(M_E_H) == 2);
    CHECK(0x1.8p1f == 3 && 010 == 8 && sizeof 0x80000000 == 4 && sizeof 2147483648 == 8);
    CHECK('\377' == -1 && "\x41\101"[1] == 'A' && 0x1p-149f > 0);
    _Pragma("unroll") for (int i = 0; i < 2; i++) xy++;
    CHECK(xy == 5);
#line 100 "other.cl"
    CHECK(__LINE__ == 100 && same(__FILE__, "other.cl"));
}
