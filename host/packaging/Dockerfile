# `make image` builds this. image.sh gathers the context: the binary, the libraries that it was linked
# against, and CA certificates. So no base image is pulled, and none can have too old a glibc.
FROM scratch
COPY root/ /
COPY --chown=65534:0 writable/ /var/

# /usr/lib64 is where NVIDIA's container runtime puts the driver's libraries in such an image.
ENV CACHE_DIRECTORY=/var/cache/gaugelet STATE_DIRECTORY=/var/lib/gaugelet LD_LIBRARY_PATH=/usr/lib64
USER 65534:0
EXPOSE 9733
ENTRYPOINT ["/usr/bin/gaugelet"]
CMD ["serve", "--root", "/host", "--listen", ":9733"]
