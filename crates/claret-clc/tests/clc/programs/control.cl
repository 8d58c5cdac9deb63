int classify(int x) {
    int r = 0;
    switch (x) {
        int unset;
        case 0: r += 1;
        default: unset = 10; r += unset; break;
        case 2: case 3: if (x == 3) return -1; r += 100;
        case 5 ... 6: r += 1000;
    }
    return r;
}

int duff(int count) {
    int done = 0, turns = (count + 3) / 4;
    switch (count % 4) {
        case 0: do { done++;
        case 3: done++;
        case 2: done++;
        case 1: done++; } while (--turns > 0);
    }
    return done;
}

int collatz(int x) {
    int steps = 0;
again:
    if (x == 1) goto done;
    steps++;
    if (x & 1) { x = 3 * x + 1; goto again; }
    x /= 2;
    goto again;
done:
    return steps;
}

int into_loop(int x) {
    int sum = 0, i = 2;
    if (x & 1) goto inside;
    for (i = 0; i < 4; i++) {
        sum += 100;
        if (i == 9) { sum = -1; inside: sum += 1; } else if (i == 3) continue;
        switch (i) { case 1: goto next; default: break; }
        sum += 10;
    next:;
    }
    return sum;
}

int bump(int *x) { return ++*x; }

TEST {
    int id = get_global_id(0);
    const int classes[8] = { 11, 10, 1100, -1, 10, 1000, 1000, 10 };
    CHECK(classify(id % 8) == classes[id % 8]);
    CHECK(duff(id + 1) == id + 1);
    int steps = 0;
    for (int x = id + 1; x != 1; x = x & 1 ? 3 * x + 1 : x / 2) steps++;
    CHECK(collatz(id + 1) == steps);
    CHECK(into_loop(id) == (id & 1 ? 111 : 420));

    int n = id;
    CHECK((id & 1 && bump(&n)) == (id & 1) && n == id + (id & 1));
    n = 1;
    n += bump(&n);
    CHECK(n == 4 && ({ typeof(n) twice = 2 * n; twice + 1; }) == 9);
    uchar small = 255 + zero;
    bool flag = id + 256;
    CHECK(small++ == 255 && small == 0 && flag == 1 && -1 > 0u + zero);
}
