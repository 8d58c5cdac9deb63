typedef struct { int x, y; } Point;
typedef struct __attribute__((packed)) { char c; short s; int i; ushort2 v; } Packed;
struct Nested { Point p[2]; union { float f; uint u; }; struct { char name[4]; }; bool b; };
struct Large { long values[200]; };
struct View { global int *data; int length; };
enum Colour { RED, GREEN = 5, BLUE };

constant Point CORNERS[] = { [2] = { .y = 7 }, 1, 2 };
constant float3 UP = (float3)(0, 1, 0) * 2;
constant int *constant LAST = &CORNERS[3].y;
constant char *constant NAMES[] = { "zero", "one" };

Point swapped(Point p) { int x = p.x; p.x = p.y; p.y = x; return p; }
long total(struct Large it) { long sum = 0; for (int i = 0; i < 200; i++) sum += it.values[i]; return sum; }
int first_after(Point copy, Point *original) { original->x = 9; return copy.x; }

TEST {
    int id = get_global_id(0);
    CHECK(sizeof(Packed) == 11 && sizeof CORNERS == 32 && BLUE == 6);
    CHECK(CORNERS[2 + zero].y == 7 && *LAST == 2 && UP.y == 2 && NAMES[id & 1][1] == "en"[id & 1]);
    CHECK((size_t)&((struct Nested *)0)->name == 20 && __builtin_offsetof(Packed, i) == 3);

    struct Nested n = { 1, 2, id, .f = 1, "abc", 7 };
    CHECK(n.p[1].x == id && n.p[1].y == 0 && n.u == 0x3f800000 && n.name[2 + zero] == 'c' && n.b == 1);
    Point p = { id, 2 };
    p = (Point){ p.y, p.x };
    CHECK(p.x == 2 && swapped(swapped(p)).y == id && (id & 1 ? p : swapped(p)).x == (id & 1 ? 2 : id));
    CHECK(first_after(p, &p) == 2 && p.x == 9);

    Packed packed[3] = { { 1 }, { 2, -3, id, (ushort2)(65535, 5) } };
    packed[2] = packed[1 + zero];
    packed[id % 2].s -= 1000;
    CHECK(packed[2].s == -3 && packed[2].i == id && packed[2].v.x == 65535);
    CHECK(packed[id % 2].s == (id % 2 ? -1003 : -1000));

    struct Large large = { { 5 } };
    large.values[id + 1] = id;
    CHECK(total(large) == id + 5);
    struct View view = { out, 1 };
    CHECK(view.data + 3 - out == 3 && view.data != NULL);

    const int rows = 2;
    int grid[rows][rows + 1] = { { 1 }, { 4, 5, 6 } }, (*row)[3] = grid + 1;
    CHECK(sizeof grid == 24 && (*row)[id % 3] == 4 + id % 3 && 1[grid[0]] == 0);
}
