"""The command line, which then writes to bytes.json how much it got from each of a bucket's folders and from Dask."""

import json
import sys
from collections import Counter
from pathlib import Path

import s3fs
from distributed.comm import tcp

from lifelong_dask.app.cli.main import main

if __name__ == "__main__":
    fetched, call = Counter(), s3fs.S3FileSystem._call_s3

    async def counting(self, method, *arguments, **options):
        answer = await call(self, method, *arguments, **options)
        if method == "get_object":
            fetched[options["Key"].partition("/")[0]] += answer["ContentLength"]
        return answer

    async def receiving(stream, size, read=tcp.read_bytes_rw):
        fetched["from Dask"] += size
        return await read(stream, size)

    s3fs.S3FileSystem._call_s3, tcp.read_bytes_rw = counting, receiving
    status = main(sys.argv[1:])
    Path("bytes.json").write_text(json.dumps(fetched))
    sys.exit(status)
