# data/task: the classes and the image shape. A named data set is downloaded here.
use rule job as describe_data with:
    wildcard_constraints:
        artifact=RUN.pattern("describe_data"),
    localrule: True


# data/<split>.zarr: the images as uint8.
use rule job as prepare_data with:
    wildcard_constraints:
        artifact=RUN.pattern("prepare_data"),
