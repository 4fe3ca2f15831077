import fakegpu


def update_average():
    fakegpu.launch("average")
