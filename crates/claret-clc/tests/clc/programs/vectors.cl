typedef short pair __attribute__((ext_vector_type(2)));
int __attribute__((overloadable)) kind(float x) { return 1; }
int __attribute__((overloadable)) kind(int x) { return 2; }
int __attribute__((overloadable)) kind(float4 x) { return 3; }
float step(float x) { return x + 1; }

TEST {
    int id = get_global_id(0);
    int8 v = (int8)((int2)(id, 1), 2, (int4)(3, 4, 5, 6), 7);
    v.hi.odd = (int2)(50, 70);
    v.s01.yx += 10;
    v[id % 2 + 2]++;
    CHECK(all(v == (int8)(id + 10, 11, 3 - id % 2, 3 + id % 2, 4, 50, 6, 70)));
    CHECK(v.lo.wzyx[id % 4] == v[3 - id % 4] && (int4)(1, 2, 3, 4).z == 3);
    CHECK(all((v.lo > 10 ? 1.f : 2.f).yz == (float2)(1, 2)) && (!v).x == 0 && (v && v).y == -1);
    CHECK(((int2)true).y == -1 && ((char2)(100) + (char)100).x == -56 && ((pair){ 1, 2 }).y == 2);
    CHECK((1 << (33 + zero)) == 2 && ((uchar2)(1) << (uchar)(9 + zero)).x == 2);

    float words[8] = { 0, 1, 2, 3, 4, 5, 6, 7 };
    vstore3((float3)(id), 1 + zero, words);
    CHECK(words[5] == id && words[6] == 6 && vload3(0, words + 1).y == 2);
    CHECK(sizeof(float3) == 16 && vec_step(float3) == 4);
    CHECK(as_uint((uchar4)(id, 2, 3, 4)) == 0x04030200 + id && as_short4(-2L - zero).x == -2);
    CHECK(all(shuffle2(v.lo, v.hi, (uint2)(13 + zero, 1)) == (int2)(50, 11)));
    CHECK(kind(1.f) + kind('a') * 10 + kind((float4)0) * 100 == 321 && step(1) == 2);

    half stored[2];
    vstore_half_rtp(1.0001f + zero, 0, stored);
    vstore_half_rtz(1e6 + zero, 1, stored);
    CHECK(vload_half(0, stored) == 1 + HALF_EPSILON && stored[1] == HALF_MAX);
    CHECK(convert_float_rtz(INT_MAX - zero) == 0x1.fffffep30f && convert_float_rtn(-16777217 - zero) == -16777218);
    CHECK(convert_uchar_sat(300 + zero) == 255 && convert_int_sat(NAN + zero) == 0 && convert_int_rte(2.5f + zero) == 2);
    CHECK(mad_sat(LONG_MIN + zero, 2L, 5L) == LONG_MIN && mad_sat(-3L + zero, 2L, 7L) == 1);
    CHECK(length((float2)(0x3p100f, 0x4p100f + zero)) == 0x5p100f && normalize((float2)(INFINITY, id)).x == 1);

    float x = 1 + 0x1p-12f + zero;
    CHECK(x * x - 1 == 0x1p-11f + 0x1p-24f);
    {
        #pragma OPENCL FP_CONTRACT OFF
        CHECK(x * x - 1 == 0x1p-11f);
    }
}
